from ._adapters import Adapter as Adapter
from ._archive import FORMAT_VERSION as FORMAT_VERSION
from ._archive import ModelFileError as ModelFileError
from ._model import check_storable as check_storable
from ._model import load_model as load_model
from ._model import read_model_header as read_model_header
from ._model import save_model as save_model
