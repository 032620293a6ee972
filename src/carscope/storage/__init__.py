"""What carscope keeps on disk: the store of task outputs, and output folders."""
