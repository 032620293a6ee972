"""Small helpers that belong to no subject.

``wording``, ``spelling``, ``words`` and ``names`` handle text, ``files`` writes and locks,
``progress`` reports on long steps, and ``seeds`` derives a seed for each piece of work.

>>> from carscope.util.wording import counted, listed
>>> listed([counted(1, "layer"), counted(3, "concept")])
'1 layer and 3 concepts'
"""
