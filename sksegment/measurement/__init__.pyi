from ._measure import measure_masks as measure_masks
from ._measurer import StructureMeasurer as StructureMeasurer
from ._table import MeasurementTable as MeasurementTable
