"""Does noise change which word Whisper hears? The program espeak-ng synthesises the speech."""

import subprocess
from itertools import product
from pathlib import Path

from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

import carscope

NAME, WORDS, CHOICES = "openai/whisper-tiny", ["Fifteen", "Fifty"], [" 15", " 50"]
model = AutoModelForSpeechSeq2Seq.from_pretrained(NAME)
processor = AutoProcessor.from_pretrained(NAME, language="en", task="transcribe")

clips, said = [], []
for word, voice, speed in product(WORDS, ["m1", "m3", "m7", "f2", "f4"], ["130", "170"]):
    clips.append(Path(f"{word}-{voice}-{speed}.wav"))
    subprocess.run(
        ["espeak-ng", "-v", f"en-us+{voice}", "-s", speed, "-w", clips[-1], word], check=True
    )
    said.append(word)

concepts = {"noise": carscope.edits.noise(1.0)}
result = carscope.audit(
    model,
    clips,
    said,
    concepts=concepts,
    preprocess=processor,
    choices=CHOICES,
    classes=WORDS,
    studies=["verdicts"],
    name="Whisper on synthesised speech",
)
print(result, result.save("out/speech"), sep="\n")
