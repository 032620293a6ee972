"""Studies that need a case's training data or outlines: background, contrastive and senn.

>>> from carscope.util.discovery import all_studies
>>> all_studies()["senn"]
'carscope.paper.studies.senn'
"""
