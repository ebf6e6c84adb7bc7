/// One way to free a live block's memory for a while. This is all that the planner knows of it.
struct Method {
  /// For each byte, in trips across the link.
  struct Price {
    /// Paid only if the block has changed since it last left.
    var leaving: Double
    var returning: Double
    /// Each move takes the program's time, and a small one leaves a hole that few blocks fit. So
    /// it costs as much as one of the step's usual size.
    var hasFixedPart = false
  }

  var price: Price
  /// If not, it cannot be used on a block whose address someone has.
  var keepsAddress: Bool
  /// It is for blocks with a file behind them. The system brings back what is touched and makes
  /// room by itself, so moves only save it time.
  var isFaultedIn = false
  /// Up to this size, a block that is read once may as well be read where it has gone.
  var largestReadInPlace = 0
}

/// A place in a pager's list of methods.
typealias MethodID = Int

struct MethodSet: OptionSet {
  var rawValue: UInt8

  func contains(method: MethodID) -> Bool { rawValue >> method & 1 == 1 }
}

extension [Method] {
  func set(where isMember: (MethodID) -> Bool) -> MethodSet {
    MethodSet(rawValue: indices.reduce(0) { isMember($1) ? $0 | 1 << $1 : $0 })
  }

  /// `smallness` is the step's usual size over the block's.
  func cheapest(of allowed: MethodSet, isWritten: Bool, smallness: Double = 1)
    -> (method: MethodID, price: Double)?
  {
    var best: (method: MethodID, price: Double)?
    for method in indices where allowed.contains(method: method) {
      let terms = self[method].price
      let price =
        (terms.returning + (isWritten ? terms.leaving : 0))
        * (terms.hasFixedPart ? Swift.max(1, smallness) : 1)
      if price < best?.price ?? .infinity { best = (method, price) }
    }
    return best
  }
}
