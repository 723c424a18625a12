"""One run on disk and its life: the folder, the loop, saves, evaluation and export."""
