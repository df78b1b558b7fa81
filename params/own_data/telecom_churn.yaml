# Copy this file, name your table, and uncomment what you need. Then:
#   seglib run telecom_churn --params YOUR_COPY.yaml
data: customers.csv

# A row per customer with a churn column, or a row per customer and month with fees.
# id_column: customer
# target: churn
# churn_label: "yes"               # required unless the column's name or values imply it
# columns: [tenure, plan, complaints]      # by default every usable column
# month_column: month              # only for monthly fees, with the two below
# fee_column: fee
# local_fee_column: local fee      # optional
# exclude: [closed_on]             # columns to exclude
# model: points                    # or rules; by default whichever cross-validates better
# sql_table: crm.customers         # the table that rules.sql reads
# sql_dialect: mysql
# max_conditions: 8                # by default cross-validation chooses up to 24
# budget: 200                      # the length of the call list
# value_column: monthly fee        # rank the call list by probability × value
# miss_cost: 5                     # the cost of a false negative, in false positives

# Only where the file is ambiguous; the error message then names the one to set.
# sheet: Customers
# header_row: 3
# encoding: gbk
# decimal: ","
# day_first: true
# missing: [unknown, "#DIV/0!"]
# text_columns: [region]
