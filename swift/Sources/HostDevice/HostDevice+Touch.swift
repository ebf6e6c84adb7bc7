import HeapCore

#if os(Linux)
  extension HostDevice {
    public var smallPageSize: Int { System.smallPageSize }
    public var hasSmallPages: Bool { !anonymous.small.isEmpty }

    public func isSmall(page: Address) -> Bool { anonymous.small.contains(page) }

    public func setSmall(_ isSmall: Bool, pages: Extent) { anonymous.setSmall(isSmall, pages) }

    public func touchedBytes(in bytes: Extent) -> Int {
      anonymous.system.residentBytes(bytes.start, bytes.length)
    }

    public func nonzeroBytes(in bytes: Extent) -> Int {
      anonymous.system.nonzeroBytes(bytes.start, bytes.length)
    }

    public func renew(_ pages: Extent) { anonymous.renew(pages) }

    public func discard(_ bytes: Extent) { anonymous.discard(bytes) }

    public func processBytes() -> Int? { system.unpageableBytes() }

    public var activity: Activity { system.activity }
  }
#endif
