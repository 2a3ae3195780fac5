"""The outlier filters, which find spikes and undeclared no-data values.

There is one filter for each type of data: `series`, which is built on `knots`, and `surface`. An estimator applies its
filter to the samples that it is about to use, live and offline. `screening` applies the same filter at another
threshold, to count spikes and for `despike`. It also excludes `sentinels` from an offline fit.
"""
