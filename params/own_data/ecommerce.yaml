# Copy this file, name your table, and uncomment what you need. Then:
#   seglib run ecommerce --params YOUR_COPY.yaml
data: customers.csv

# A row per customer, with a column of classes.
# id_column: customer
# target: value
# valuable_label: high             # the class of valuable customers; without it, no action is recommended
# columns: [margin, purchases, region]     # by default every usable column
# exclude: [contract]
# max_leaves: 12
# miss_cost: 5                     # the cost of a false negative, in false positives
# sql_table: shop.customers
# sql_dialect: mysql

# Only where the file is ambiguous; the error message then names the one to set.
# sheet: Customers
# header_row: 3
# encoding: gbk
# decimal: ","
# day_first: true
# missing: [unknown, "#DIV/0!"]
# text_columns: [region]
