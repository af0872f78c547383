"""Rounds a model's matrices so that its layers' outputs change least, by what their inputs are like.

samples.py     what the model is run on
products.py    notices where a model multiplies by its matrices
statistics.py  the second moments of each matrix's inputs
stages.py      runs the model a block at a time, and gives those moments
rounding.py    error feedback, for any format
budget.py      what each format would cost each matrix, and the best choice within a size
command.py     answers `quixi quantize`; choosing.py has its `--bits`, and job.py its work folder
origins.py     which parameter a file's tensor is
"""
