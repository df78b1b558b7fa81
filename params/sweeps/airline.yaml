# Each reading on the paper's members, with and without the null control. Seeds above 0 bootstrap.
notebook: airline
parameters:
  data: public
grid:
  reading: [as worded, strict, points copied, flights copied]
  null_control: [false, true]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
skip_tags: [analysis, exhibit]
