// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 3 of 3 elements differ, by up to 1.11 (-1.10718 became 0 at [0, 0, 1]); signal to noise 0.0 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x3x3xf32>, %1: tensor<3x3x3xf32>) -> tensor<1x1x3xf32> {
    %2 = nn.conv %0, %1 {strides = [1], before = [1], after = [1], dilations = [2]} : tensor<1x1x3xf32> loc("convolution":4:0)
    func.return %2 : tensor<1x1x3xf32>
  }
}
