"""scikit-learn estimators on the cells' distributions: to fill gaps, classify and regress."""
