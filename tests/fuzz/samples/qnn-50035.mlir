// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// endless: [('shuffle-in-place', 301), ('transpose-to-reshape', 300), ('merge-reshapes', 300)]
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<2x2x7x1x9xi1>, %1: tensor<1x2x3x1xf32>) -> tensor<14x11x1x1xf32> {
    %2 = nn.transpose %0 {perm = [2, 0, 3, 4, 1]} : tensor<7x2x1x9x2xi1> loc("permute":1:0)
    %3 = nn.cast %2 {dtype = f32} : tensor<7x2x1x9x2xf32> loc("convolution":3:0)
    %4 = nn.reshape %3 {shape = [14, 1, 9, 2]} : tensor<14x1x9x2xf32> loc("convolution":3:0)
    %5 = nn.pad %4 {before = [0, 0, 1, 1], after = [0, 0, 0, 0]} : tensor<14x1x10x3xf32> loc("convolution":3:0)
    %6 = nn.transpose %5 {perm = [0, 2, 3, 1]} : tensor<14x10x3x1xf32> loc("convolution":3:0)
    %7 = nn.conv %6, %1 {strides = [1, 3], before = [1, 0], after = [1, 0], dilations = [1, 1]} : tensor<14x11x1x1xf32> loc("convolution":3:0)
    func.return %7 : tensor<14x11x1x1xf32>
  }
}
