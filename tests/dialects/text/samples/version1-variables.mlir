// fxdsl-ir 1 weights "version1-variables.mlir.safetensors" checksum fd7273ff
builtin.module {
  func.func @forward(%x: tensor<65xf32>) -> tensor<65xf32> {
    tosa.variable dense<0.5> {name = "seen"}
    %0 = tosa.variable_read {name = "seen"} : tensor<65xf32>
    tosa.variable weights<"constant"> {name = "ramp"}
    %1 = tosa.variable_read {name = "ramp"} : tensor<65xf32>
    %2 = tosa.add %0, %x : tensor<65xf32>
    %3 = tosa.add %2, %1 : tensor<65xf32>
    tosa.variable_write %2 {name = "seen"}
    tosa.variable_write %3 {name = "ramp"}
    func.return %3 : tensor<65xf32>
  }
}
