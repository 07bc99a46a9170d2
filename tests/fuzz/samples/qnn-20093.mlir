// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 4 of 6 elements differ, by up to 1.56 (-0.640625 became 0.921875 at [0, 0, 1, 0]); signal to noise -8.7 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<2x1x2x1xbf16>, %1: tensor<1x1x3x1xbf16>) -> tensor<2x1x3x1xbf16> {
    %2 = nn.pad %0 {before = [0, 0, 2, 1], after = [0, 0, 2, 1]} : tensor<2x1x6x3xbf16> loc("convolution":2:0)
    %3 = nn.transpose %2 {perm = [0, 2, 3, 1]} : tensor<2x6x3x1xbf16> loc("convolution":2:0)
    %4 = nn.conv %3, %1 {strides = [2, 2], before = [0, 0], after = [0, 0], dilations = [2, 1]} : tensor<2x3x1x1xbf16> loc("convolution":2:0)
    %5 = nn.transpose %4 {perm = [0, 3, 1, 2]} : tensor<2x1x3x1xbf16> loc("convolution":2:0)
    func.return %5 : tensor<2x1x3x1xbf16>
  }
}
