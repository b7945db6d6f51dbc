"""What several families of speed remedies read a graph and make nodes with. No remedy is here."""
