// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 28 of 128 elements differ, by up to 12 (-7 became 5 at [2, 1, 1, 1]); signal to noise -0.3 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<8x4x2x2xi32>) -> tensor<8x4x2x2xi32> {
    %1 = nn.constant dense<1> : tensor<i32> loc("bits":2:0)
    %2 = nn.shift_right %0, %1 : tensor<8x4x2x2xi32> loc("bits":2:0)
    func.return %2 : tensor<8x4x2x2xi32>
  }
}
