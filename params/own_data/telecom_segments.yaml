# Copy this file, name your table, and uncomment what you need. Then:
#   seglib run telecom_segments --params YOUR_COPY.yaml
data: customers.csv

# A row per customer, or per customer and month, with usage amounts.
# id_column: customer
# month_column: month              # only if a customer has a row per month
# columns: [calls, texts, data, roaming]   # by default every numeric column
# exclude: [credit_limit]          # columns that do not measure usage
# value_column: monthly_spend      # gives each group's customer value and a recommendation
# n_clusters: 6                    # the maximum number of groups

# Only where the file is ambiguous; the error message then names the one to set.
# sheet: Customers
# header_row: 3
# encoding: gbk
# decimal: ","
# day_first: true
# missing: [unknown, "#DIV/0!"]
# text_columns: [region]
