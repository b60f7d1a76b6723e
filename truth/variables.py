"""The names and dimensions of a reference's variables."""

NEURON = ("layer", "neuron")
ORDERED = ("order", "layer", "neuron")
PAIR = ("pair_layer", "row", "column")
SLICES = ("cov", "k21", "k31", "k22")

DIMENSIONS = {"means": NEURON, "pre_cumulants": ORDERED, "post_cumulants": ORDERED, "p_active": NEURON}
DIMENSIONS |= dict.fromkeys(SLICES, PAIR)
DIMENSIONS |= {f"{name}_se": dimensions for name, dimensions in DIMENSIONS.items()}


def chunk_axis(name: str) -> int:
    """The axis along which an array is stored in chunks: for a variable, that of its layers."""
    return 1 if DIMENSIONS.get(name) == ORDERED else 0
