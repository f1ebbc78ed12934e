from ._discs import make_nested_discs as make_nested_discs
from ._hippocampus import fetch_hippocampus as fetch_hippocampus
from ._knee import make_knee_phantoms as make_knee_phantoms
