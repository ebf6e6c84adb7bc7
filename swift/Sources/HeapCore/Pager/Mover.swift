/// Carries blocks between near memory and the far side of a link.
protocol Mover: AnyObject {
  /// Whether the system brings in what is touched and makes room by itself, as a kernel does. Then
  /// moves are only hints.
  var isAdvisory: Bool { get }
  var totals: Pager.Totals { get }

  /// A move that can wait is refused for now, unless a free place suits the block as it is.
  func start(_ direction: Direction, _ block: Residence.Entry, canWait: Bool) -> Start
  /// Waits for a move, and says where the block is then.
  func finish(_ fence: Fence, of block: Residence.Entry) -> Finish
  /// Starts to move near blocks out of a request's way, and returns their addresses.
  func startClearing(for request: Request, canMove: (Address) -> Bool) -> [Address]
  /// The block has changed, so any copy of it is worthless.
  func abandon(_ block: Residence.Entry)
}

enum Start {
  case started(Fence)
  /// Nothing has to be copied.
  case ready
  case refused(Refusal)
}

enum Finish {
  case at(Address)
  case refused(Refusal)
}

public enum Refusal: Sendable { case forNow, forGood }

/// Gives a block a new address, in the other backing.
final class SwappingMover: Mover {
  private(set) var totals = Pager.Totals()
  private let allocator: Allocator
  private let client: Pager.Client

  init(_ allocator: Allocator, client: Pager.Client) {
    (self.allocator, self.client) = (allocator, client)
  }

  var isAdvisory: Bool { false }

  func start(_ direction: Direction, _ block: Residence.Entry, canWait: Bool) -> Start {
    if let refusal = client.seize(block.address) { return .refused(refusal) }
    switch allocator.startTwin(of: block.address, canWait: canWait) {
    case .none: return .refused(.forNow)
    case .ready: return .ready
    case .filling:
      totals.count(block.size, direction)
      return .started(0)
    }
  }

  /// The new address is given out only once the copy has ended, so it is good on any stream.
  func finish(_ fence: Fence, of block: Residence.Entry) -> Finish {
    totals.waitedNanoseconds += allocator.awaitTwin(of: block.address)
    if let refusal = client.seize(block.address) { return .refused(refusal) }
    guard let address = allocator.exchangeWithTwin(block.address) else { return .refused(.forNow) }
    client.moved(block.address, address)
    return .at(address)
  }

  func startClearing(for request: Request, canMove: (Address) -> Bool) -> [Address] {
    allocator.startClearing(for: request, canMove: canMove)
  }

  func abandon(_ block: Residence.Entry) { allocator.dropTwin(of: block.address) }
}

/// Tells a kernel which pages of files to read and to drop.
final class HintingMover: Mover {
  private(set) var totals = Pager.Totals()
  private let device: any Hinting

  init(_ device: any Hinting) { self.device = device }

  var isAdvisory: Bool { true }

  func start(_ direction: Direction, _ block: Residence.Entry, canWait: Bool) -> Start {
    if direction == .fetch || !block.isClean { totals.count(block.size, direction) }
    return .started(
      device.startHint(direction, block.address..<block.address + Address(block.size)))
  }

  func finish(_ fence: Fence, of block: Residence.Entry) -> Finish {
    totals.waitedNanoseconds += device.awaitHint(fence)
    return .at(block.address)
  }

  func startClearing(for request: Request, canMove: (Address) -> Bool) -> [Address] { [] }
  func abandon(_ block: Residence.Entry) {}
}
