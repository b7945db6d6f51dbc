"""--feed, --text and --binaries: data sets, and files that are matched to the model by name."""

from pathlib import Path

from lar import Flags, Option
from lar.flags import Trait


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "feed",
        "A data set: a .npy or .npz with the items along axis 0, or a folder with a file for each.",
        metavar="NAME:SOURCE",
        repeat=True,
        traits=Trait.DATA,
    )
    flags.add_value(
        "text",
        "A feed with a line of text for each item, tokenised by the tokenizer.json beside the model.",
        metavar="FILE",
        repeat=True,
        traits=Trait.DATA | Trait.TEXT,
    )
    flags.add_switch("text_pairs", "Each line of --text is a pair of texts, with a tab between them.")
    flags.add_switch("feed_repeat", "Start a feed again when it runs out.")
    flags.add_value(
        "binaries",
        "Files and folders with the model, weights, inputs and feeds, matched by name. It can replace MODEL.",
        metavar="A,B,...",
        repeat=True,
        setup=True,
    )


def lar_locate_model(path: Path | None, flags: Flags) -> Path | None:
    if path or not flags["binaries"]:
        return None
    from lar_plugins.data.feeds.binaries import find_model

    return find_model(flags["binaries"])


def lar_create_option(flags: Flags) -> Option | None:
    if not any(flags[name] for name in ("feed", "text", "binaries", "feed_repeat", "text_pairs")):
        return None
    from lar_plugins.data.feeds.option import Feeds

    return Feeds()
