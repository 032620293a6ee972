"""What tasks write to the store, and how later tasks read it.

It is apart from the tasks, so that a reader's cache key does not cover the writer's code.

Examples
--------
>>> from carscope.tasks.stored.files import layer_folder
>>> layer_folder("conv2")
'layers/conv2'
"""
