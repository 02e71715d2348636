"""What the cuda and the tensorrt backends share: the driver, and arrays on the GPU."""
