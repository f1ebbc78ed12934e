from ._devices import select_device as select_device
from ._devices import set_torch_threads as set_torch_threads
from ._devices import use_deterministic_cudnn as use_deterministic_cudnn
from ._muon import Muon as Muon
from ._trainer import Trainer as Trainer
