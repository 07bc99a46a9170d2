// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 8 of 66 elements differ, by up to 3 (0 became 3 at [0, 0, 2, 5]); signal to noise 4.8 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x8x5xi1>, %1: tensor<1x8x5xf16>) -> tensor<1x1x11x6xf16> {
    %2 = nn.constant dense<3.0> : tensor<f16> loc("selection":3:0)
    %3 = nn.select %0, %1, %2 : tensor<1x8x5xf16> loc("selection":3:0)
    %4 = nn.reshape %3 {shape = [1, 1, 8, 5]} : tensor<1x1x8x5xf16> loc("convolution":4:0)
    %5 = nn.reshape %4 {shape = [1, 1, 8, 5]} : tensor<1x1x8x5xf16> loc("convolution":4:0)
    %6 = nn.pad %5 {before = [0, 0, 2, 0], after = [0, 0, 1, 1]} : tensor<1x1x11x6xf16> loc("convolution":4:0)
    func.return %6 : tensor<1x1x11x6xf16>
  }
}
