"""A Resize that repeats pixels, in a form that misses the fast kernel."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.convolutions.resizing import enlargement, repeated
from lar.remedies.speed.tools.operands import operand

# The ways to find and to round a coordinate that repeat each pixel, when the factor is whole.
_REPEATING = {("tf_half_pixel_for_nn", "floor")} | {
    (coordinates, rounding)
    for coordinates in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}


class NearestResize(GraphRemedy):
    name = "nearest-resize"
    cause = "A Resize only repeats each pixel, but says so in a way for which the engine has no fast kernel."
    cure = "It is written with asymmetric coordinates that are rounded down, which picks the same pixels."
    order = 55

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("Resize"):
            if (factors := enlargement(editor, node)) is None:
                continue
            coordinates = node.attributes.get_string("coordinate_transformation_mode", "half_pixel")
            rounding = node.attributes.get_string("nearest_mode", "round_prefer_floor")
            if (
                node.attributes.get_string("mode", "nearest") == "nearest"
                and (coordinates, rounding) in _REPEATING
            ):
                yield editor.replace(node.outputs[0], repeated(editor, operand(node), factors))
