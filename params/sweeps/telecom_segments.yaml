# Each reading on both data sets, with ten seeds and a null control.
notebook: telecom_segments
parameters:
  data: public
grid:
  reading: [as worded, variance min-max, mean, min-max, log min-max]
  stand_in: [None, credit_cards]
  null_control: [false, true]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
skip_tags: [analysis, exhibit]
