"""CSV and TSV files, as pandas, numpy and spreadsheets save them."""
