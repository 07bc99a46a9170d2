// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 141 of 288 elements differ, by up to 136 (-72 became 64 at [3, 1, 0, 3]); signal to noise -2.1 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<4x4x3x6xi8>) -> tensor<4x4x3x6xi8> {
    %1 = nn.constant dense<2> : tensor<i8> loc("bits":2:0)
    %2 = nn.shift_left %0, %1 : tensor<4x4x3x6xi8> loc("bits":2:0)
    func.return %2 : tensor<4x4x3x6xi8>
  }
}
