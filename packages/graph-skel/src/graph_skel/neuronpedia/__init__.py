"""Neuronpedia's API: feature dashboards in, graphs and skeletons out."""
