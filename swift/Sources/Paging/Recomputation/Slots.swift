/// Records by number. A number is given out again once it is removed, and can be read until then.
struct Slots<Record> {
  private var records: [Record] = []
  private var vacant: [Int32] = []

  var count: Int { records.count - vacant.count }
  var capacity: Int { records.count }

  subscript(index: Int32) -> Record {
    _read { yield records[Int(index)] }
    _modify { yield &records[Int(index)] }
  }

  mutating func add(_ record: Record) -> Int32 {
    guard let index = vacant.popLast() else {
      records.append(record)
      return Int32(records.count - 1)
    }
    records[Int(index)] = record
    return index
  }

  mutating func remove(_ index: Int32) { vacant.append(index) }
}
