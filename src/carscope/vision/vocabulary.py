"""What a region of a photograph may be called. A user's phrases are added to these."""

NATURE = """water, sky, clouds, sand, snow, ice, rocks, gravel, soil, mud, grass, leaves,
branches, tree bark, flowers, reeds, moss, a forest, mountains, a field, dry leaves, fire, fog"""
BUILT = """buildings, a road, pavement, a brick wall, a plain wall, a fence, wires, a window,
a door, a floor, a carpet, a table, wooden boards, metal, glass, plastic, fabric, paper,
furniture, a bed, shelves, a car, a boat, a road sign, a lamp, a screen, a cage, a bird feeder,
a plate, a box"""
LIVING = """a person, a face, a hand, skin, hair, clothing, glasses, an eye, fur, feathers, a beak,
a wing, a tail, legs, an animal, a bird, food"""
MEDICAL = """a ruler, ink marks, a coloured sticker, a plaster, air bubbles, a mole, a tube,
a cable, an implant, bones, tissue under a microscope"""
ADDED = """printed text, handwriting, a watermark, a logo, a barcode, an arrow, a chequered pattern,
stripes, a grid, dots, a black border, a white border, a dark vignette,
dark corners, glare, a shadow, a blur,
noise"""
PHRASES = [
    " ".join(phrase.split())
    for phrase in ",".join([NATURE, BUILT, LIVING, MEDICAL, ADDED]).split(",")
]
