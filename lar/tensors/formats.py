"""The endings by which lar knows a file's format."""

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
AUDIO_SUFFIXES = (".wav", ".flac")
TABLE_SUFFIXES = (".csv", ".tsv")
RAW_SUFFIXES = (".bin", ".raw")
ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")

SAMPLE_SUFFIXES = (
    (".npy", ".npz", ".json", ".pb", *RAW_SUFFIXES, *IMAGE_SUFFIXES),
    (".safetensors", *AUDIO_SUFFIXES),
    TABLE_SUFFIXES,
)
"""A folder's samples are its files of the first group that it has, so labels.csv may lie beside photos."""
SUFFIXES = tuple(suffix for group in SAMPLE_SUFFIXES for suffix in group)

FORMATS = (
    "lar reads .npy, .npz, .safetensors, .pb, .json, .bin, .csv, .tsv, .wav, .flac, images, "
    "test_data_set folders and literals like [1,2]."
)
SAVE_AS_NPZ = 'Save a dict of arrays as .npz, with np.savez("inputs.npz", **arrays).'
ADVICE = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib", ".pt", ".pth"), f"lar unpickles nothing. {SAVE_AS_NPZ}"),
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".parquet"), "Save the table as CSV in UTF-8."),
    **dict.fromkeys((".mp3", ".ogg", ".m4a", ".opus"), "Save the recording as WAV or FLAC."),
    ".txt": "--text takes lines of text. For a table of numbers, let the file's name end in .csv.",
}
"""What to do with a file of a kind that lar does not read."""
