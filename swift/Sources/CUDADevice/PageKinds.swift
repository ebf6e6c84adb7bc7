import CCUDADriver
import HeapCore

/// The kinds of page that a backing could have, best first. A driver may offer one and then refuse
/// it, as it does fabric handles without an IMEX channel, and NUMA pages in a plain container.
struct PageKinds {
  private var candidates: [cu_page_properties]
  private let hint: String

  static func resident(on gpu: Int32, of driver: Driver) -> PageKinds {
    let has = { driver.attribute($0, of: gpu) != 0 }
    var plain = kind(at: cu_location_device, id: gpu)
    plain.is_rdma_capable = has(cu_attribute_rdma_with_virtual_memory) ? 1 : 0
    let file = has(cu_attribute_file_handles) ? cu_handle_file : 0
    let fabric = has(cu_attribute_fabric_handles) ? cu_handle_fabric : 0
    return PageKinds(candidates: variants(of: plain, handles: [file | fabric, file, 0]), hint: "")
  }

  /// Nil where the driver cannot map host pages of that size.
  static func host(for gpu: Int32, near node: Int32, of driver: Driver, pageSize: Int) -> PageKinds?
  {
    let file = driver.attribute(cu_attribute_file_handles, of: gpu) != 0 ? cu_handle_file : 0
    var candidates = variants(of: kind(at: cu_location_host_numa, id: node), handles: [file, 0])
    if driver.attribute(cu_attribute_plain_host_pages, of: gpu) != 0 {
      candidates.append(kind(at: cu_location_host, id: 0))
    }
    candidates.removeAll { (try? driver.granularity(of: $0)) ?? .max > pageSize }
    let hint = "; host pages need NUMA rights, which Docker gives with --cap-add SYS_NICE"
    return candidates.isEmpty ? nil : PageKinds(candidates: candidates, hint: hint)
  }

  /// The kind that every driver can make.
  var plainest: cu_page_properties { candidates[candidates.count - 1] }

  /// The first kind that works is the only one from then on. Expects the GPU's context.
  mutating func makePage(size: Int, on node: Int? = nil, with driver: Driver) throws(DeviceError)
    -> Handle
  {
    var (page, status, wasFull) = (Handle(0), Status(0), false)
    for kind in candidates {
      var placed = kind
      if let node, kind.location.type == cu_location_host_numa { placed.location.id = Int32(node) }
      status = driver.createPage(&page, size, &placed, 0)
      if status == 0 && candidates.count > 1 && !wasFull { candidates = [kind] }
      if status == 0 { return page }
      wasFull = wasFull || status == cu_error_out_of_memory
    }
    let error = driver.error(status, "make a page")
    throw wasFull ? error : DeviceError(error.cause + hint)
  }

  private static func kind(at location: Int, id: Int32) -> cu_page_properties {
    var kind = cu_page_properties()
    kind.type = Int32(cu_allocation_pinned)
    kind.location = cu_location(type: Int32(location), id: id)
    return kind
  }

  private static func variants(of plain: cu_page_properties, handles: [Int]) -> [cu_page_properties]
  {
    Set(handles).sorted(by: >).map {
      var kind = plain
      kind.handle_types = Int32($0)
      return kind
    }
  }
}
