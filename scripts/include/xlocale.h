/* conda-forge's PostgreSQL 18 headers ask for this file, which glibc dropped in 2.26. */
#if __has_include_next(<xlocale.h>)
#include_next <xlocale.h>
#else
#include <locale.h>
#endif
