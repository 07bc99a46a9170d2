// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 23 of 24 elements differ, by up to 0.563 (0.40637 became -0.156982 at [1, 0, 1, 0]); signal to noise 1.3 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<8x3x1x2xf32>, %1: tensor<1x3x1x2xf32>) -> tensor<8x1x3x1xf32> {
    %2 = nn.constant dense<0.12121582> : tensor<1xf32> loc("convolution":3:0)
    %3 = nn.conv %0, %1, %2 {strides = [1, 1], before = [1, 0], after = [1, 0], dilations = [1, 2]} : tensor<8x3x1x1xf32> loc("convolution":3:0)
    %4 = nn.transpose %3 {perm = [0, 3, 1, 2]} : tensor<8x1x3x1xf32> loc("convolution":3:0)
    func.return %4 : tensor<8x1x3x1xf32>
  }
}
