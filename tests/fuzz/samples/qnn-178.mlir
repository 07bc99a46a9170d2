// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 246 of 576 elements differ, by up to 64 (-36 became 28 at [0, 0, 0, 0, 2, 0]); signal to noise -1.8 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<2x4x3x2x4x3xi32>) -> tensor<2x4x3x2x4x3xi32> {
    %1 = nn.constant dense<2> : tensor<i32> loc("bits":2:0)
    %2 = nn.shift_left %0, %1 : tensor<2x4x3x2x4x3xi32> loc("bits":2:0)
    func.return %2 : tensor<2x4x3x2x4x3xi32>
  }
}
