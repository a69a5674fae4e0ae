"""From PyTorch to ONNX. The serving process never imports this."""
