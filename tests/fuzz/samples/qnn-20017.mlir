// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 3 of 3 elements differ, by up to 0.955 (-0.477783 became 0.477295 at [0, 0, 0]); signal to noise -0.2 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x3x1xf32>, %1: tensor<3x3x1xf32>) -> tensor<1x1x3xf32> {
    %2 = nn.constant dense<[0.47729492, -0.36669922, -0.13574219]> : tensor<3xf32> loc("convolution":3:0)
    %3 = nn.conv %0, %1, %2 {strides = [3], before = [1], after = [1], dilations = [1]} : tensor<1x1x3xf32> loc("convolution":3:0)
    func.return %3 : tensor<1x1x3xf32>
  }
}
