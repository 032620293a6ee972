"""Seeing photographs by their patches: where the subject is, what else is there, and its name.

An ``encoders.Encoder`` gives a vector for each patch of an image. ``subjects.SubjectFinder`` turns
those into a mask, ``cutouts`` moves real pixels between images, and ``naming`` puts a phrase from
``vocabulary`` to a few crops. ``pictures`` lets all of them work on images of any form.

>>> import numpy as np
>>> from carscope.vision.encoders import PixelEncoder
>>> PixelEncoder()([np.zeros((96, 96, 3), np.uint8)]).features.shape[:3]
(1, 12, 12)
"""
