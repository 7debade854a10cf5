! Each image writes to the next and reads from it, whole and strided, and all count on the first image.
program coarrays
  use iso_fortran_env, only: atomic_int_kind
  implicit none
  integer :: field(1000)[*], total[*], me, right, left, i
  integer(atomic_int_kind) :: arrivals[*]

  me = this_image()
  right = modulo(me, num_images()) + 1
  left = modulo(me - 2, num_images()) + 1
  field = 0
  total = 0
  arrivals = 0
  sync all
  field(1::2)[right] = [(me * i, i = 1, 500)]
  call atomic_add(arrivals[1], 1)
  critical
    total[1] = total[1] + me
  end critical
  sync all
  if (any(field(1::2) /= [(left * i, i = 1, 500)]) .or. any(field(2::2) /= 0)) error stop 'a put went wrong'
  if (sum(field(:)[right]) /= me * 500 * 501 / 2) error stop 'a get went wrong'
  if (total[1] /= num_images() * (num_images() + 1) / 2) error stop 'the critical section was shared'
  if (me == 1 .and. arrivals /= num_images()) error stop 'an atomic was lost'
  sync all
  print '(a, i0, a, i0, a)', 'rank ', me - 1, ' of ', num_images(), ' passed'
end program
