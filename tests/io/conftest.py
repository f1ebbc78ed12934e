"""Fixtures that write small files, with other libraries than the ones under test if possible."""

import nibabel
import numpy as np
import pydicom
import pytest
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, RTStructureSetStorage, generate_uid


def make_item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def format_decimals(values):
    return [f"{value:.8g}" for value in np.ravel(values)]


@pytest.fixture(scope="session")
def save_nifti():
    def save_files(path, array, affine=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        affine = np.eye(4) if affine is None else affine
        nibabel.save(nibabel.Nifti1Image(array, affine, dtype=array.dtype), path)
        return path

    return save_files


@pytest.fixture(scope="session")
def save_series():
    """Write (slices, rows, columns) as CT files whose names and numbers are out of order."""

    def save_files(
        directory,
        values,
        *,
        origin=(-10, 20, 5),
        step=(0, 0, 2.5),
        cosines=(1, 0, 0, 0, 1, 0),
        spacing=(0.5, 0.8),
        prefix="IM",
        edit=lambda dataset, index: None,
        **attributes,
    ):
        directory.mkdir(parents=True, exist_ok=True)
        shared = {
            "SOPClassUID": CTImageStorage,
            "Modality": "CT",
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "PatientName": "Phantom^Test",
            "PatientID": "phantom-id",
            "StudyInstanceUID": generate_uid(),
            "SeriesInstanceUID": generate_uid(),
            "FrameOfReferenceUID": generate_uid(),
            "SeriesNumber": 2,
            "SliceThickness": 2.5,
            "ImageOrientationPatient": format_decimals(cosines),
            "PixelSpacing": list(spacing),
        }
        datasets = []
        for index, number in enumerate(np.random.default_rng(0).permutation(len(values))):
            dataset = make_item(**shared | attributes, SOPInstanceUID=generate_uid())
            dataset.InstanceNumber = int(number)
            dataset.ImagePositionPatient = format_decimals(np.add(origin, np.multiply(step, index)))
            dataset.set_pixel_data(values[index], "MONOCHROME2", 8 * values.itemsize)
            edit(dataset, index)
            dataset.filename = directory / f"{prefix}{number}"
            dataset.save_as(dataset.filename, enforce_file_format=True)
            datasets.append(dataset)
        return datasets

    return save_files


@pytest.fixture(scope="session")
def save_rtstruct():
    """Write {name: [(slice, [(column, row), ...]), ...]} with no references to slices."""

    def save_files(path, series, regions, *, refer=True, edit=lambda dataset: None):
        first = series[0]
        axes = np.reshape(first.ImageOrientationPatient, (2, 3)).astype(float)
        axes *= np.array(first.PixelSpacing, dtype=float)[::-1, None]
        frame = make_item(FrameOfReferenceUID=first.FrameOfReferenceUID)
        if refer:
            reference = make_item(SeriesInstanceUID=first.SeriesInstanceUID)
            frame.RTReferencedStudySequence = [make_item(RTReferencedSeriesSequence=[reference])]
        dataset = make_item(
            SOPClassUID=RTStructureSetStorage,
            SOPInstanceUID=generate_uid(),
            Modality="RTSTRUCT",
            ReferencedFrameOfReferenceSequence=[frame],
            StructureSetROISequence=[],
            ROIContourSequence=[],
        )
        for number, (name, polygons) in enumerate(regions.items(), start=1):
            contours = [
                make_item(
                    ContourGeometricType="CLOSED_PLANAR" if len(points) > 1 else "POINT",
                    ContourData=format_decimals(
                        np.array(points) @ axes + np.array(series[index].ImagePositionPatient)
                    ),
                )
                for index, points in polygons
            ]
            dataset.StructureSetROISequence.append(make_item(ROINumber=number, ROIName=name))
            # Reversed, since only the numbers tie the two sequences together.
            roi_contour = make_item(ReferencedROINumber=number, ContourSequence=contours)
            dataset.ROIContourSequence.insert(0, roi_contour)
        dataset.file_meta = pydicom.dataset.FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        edit(dataset)
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return save_files


@pytest.fixture(scope="session")
def save_enhanced():
    """Write single-frame slices as one multi-frame file, out of order."""

    def save_files(path, series):
        frames = [*series[1:], series[0]]
        dataset = pydicom.dcmread(series[0].filename)
        dataset.SOPClassUID = pydicom.uid.EnhancedCTImageStorage
        dataset.set_pixel_data(np.array([f.pixel_array for f in frames]), "MONOCHROME2", 16)
        measures = make_item(
            PixelSpacing=dataset.PixelSpacing, SliceThickness=dataset.SliceThickness
        )
        orientation = make_item(ImageOrientationPatient=dataset.ImageOrientationPatient)
        dataset.SharedFunctionalGroupsSequence = [
            make_item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])
        ]
        dataset.PerFrameFunctionalGroupsSequence = [
            make_item(
                PlanePositionSequence=[make_item(ImagePositionPatient=frame.ImagePositionPatient)]
            )
            for frame in frames
        ]
        del dataset.ImagePositionPatient, dataset.ImageOrientationPatient, dataset.PixelSpacing
        dataset.save_as(path, enforce_file_format=True)
        return path

    return save_files
