"""One object for each type: the elements, the array encodings and the markers."""
