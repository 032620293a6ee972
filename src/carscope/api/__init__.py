"""The Python entry points, which need no server: ``audit``, ``scan``, ``repair`` and two more.

Each reads its arguments with ``calls.Call``, and runs the command line's flow on a store in memory.

Examples
--------
>>> import carscope
>>> texts, model = [f"Review {n}." for n in range(40)], lambda batch: [0.3] * len(batch)
>>> shouted = {"shouted": carscope.Concept(add=str.upper)}
>>> carscope.audit(model, texts, concepts=shouted, studies=["verdicts"]).verdicts["verdict"].item()
'not_used'
"""
