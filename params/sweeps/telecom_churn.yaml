# Each reading on both data sets, with ten seeds and a null control.
notebook: telecom_churn
parameters:
  data: public
grid:
  reading: [as worded, coarse, majority, fine]
  stand_in: [None, iranian_churn]
  null_control: [false, true]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
skip_tags: [analysis, exhibit]
