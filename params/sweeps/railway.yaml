# Each reading on both data sets, with and without the null control. Seeds above 0 bootstrap.
notebook: railway
parameters:
  data: public
grid:
  reading: [as worded, normalized, four levels, three levels, standardised]
  stand_in: [None, cdnow]
  null_control: [false, true]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
skip_tags: [analysis, exhibit]
