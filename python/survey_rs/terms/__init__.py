"""From encoded predictors to the columns of a model.

A `Term` is learned from data, owns some columns, and encodes any rows as a block. A `ModelMatrix`
sets blocks side by side. A `Layout` numbers a regression's coefficients by its terms.
A `Response` says what kind of outcome is modelled.
"""
