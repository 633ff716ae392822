"""The JSON that Neuronpedia and circuit-tracer exchange. No other module knows its layout."""
