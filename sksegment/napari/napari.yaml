name: sksegment
display_name: sksegment
categories: [Annotation, Segmentation]
contributions:
  commands:
    - id: sksegment.label
      title: Label scans
      python_name: sksegment.napari._start:make_start_form
  widgets:
    - command: sksegment.label
      display_name: Label scans
