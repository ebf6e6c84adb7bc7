/// One request, once its size is checked and rounded.
struct Request {
  var requested: Int
  var size: Int
  /// The addresses that it takes: its size, and any headroom.
  var span: Int
  var stream: Stream
  var pool: Pool
  var kind: Arena.Kind
  var owner: Owner = 0
  /// The caller is about to write all of it.
  var isDense = false

  var spilled: Request {
    var request = self
    request.kind.backing = .spill
    return request
  }
}

/// The ways in which a caller is done with a block.
enum Ending { case free, freeLater, complete }
