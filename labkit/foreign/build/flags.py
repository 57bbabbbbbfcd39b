"""nvcc's flags, as far as labkit must know them to tell a flag's value from a file.

Each has a short name and a long one. The long one is given only where it is more than the short
one with another dash. A test compares these lists with `nvcc --help`.
"""

_WITH_A_VALUE = """
    -MF|--dependency-output -o|--output-file -include|--pre-include -l|--library
    -D|--define-macro -U|--undefine-macro -I|--include-path -isystem|--system-include
    -L|--library-path -odir|--output-directory -ccbin|--compiler-bindir
    -arbin|--archiver-binary -cudart -cudadevrt -ldir|--libdevice-directory
    -target-dir|--target-directory -opt-info|--optimization-info -O|--optimize
    -Ofc|--Ofast-compile -dopt -ftemplate-backtrace-limit -ftemplate-depth -x -std -m|--machine
    -Xcompiler|--compiler-options -Xlinker|--linker-options -Xarchive|--archive-options
    -Xptxas|--ptxas-options -Xnvlink|--nvlink-options -static-global-template-stub
    -device-entity-has-hidden-visibility -t|--threads -split-compile -split-compile-extended
    -fdevice-time-trace -keep-dir -time -run-args -idp|--input-drive-prefix
    -ddp|--dependency-drive-prefix -dp|--drive-prefix -MT|--dependency-target-name
    -arch|--gpu-architecture -code|--gpu-code -gencode|--generate-code
    -rdc|--relocatable-device-code -e|--entries -maxrregcount -ftz -prec-div -prec-sqrt -fmad
    -default-stream -Werror -qpp-config -diag-error -diag-suppress -diag-warn
    -hls|--host-linker-script -brief-diag|--brief-diagnostics -jtd|--jump-table-density
    -device-stack-protector -compress-mode -frandom-seed -sanitize -optf|--options-file
    -Xcudafe -Xcicc -Xfatbin|--fatbin-options
""".split()
# Of the flags that take no value, these are the ones that labkit looks for.
_SWITCHES = """
    -cuda -cubin -fatbin -ptx -optix-ir -ltoir -E|--preprocess -M|--generate-dependencies
    -MM|--generate-nonsystem-dependencies -MD|--generate-dependencies-with-compile
    -MMD|--generate-nonsystem-dependencies-with-compile -MP|--generate-dependency-targets
    -c|--compile -dc|--device-c -dw|--device-w -dlink|--device-link -link -lib -run
    -lineinfo|--generate-line-info -dlto|--dlink-time-opt -lto -shared -dryrun -v|--verbose
    -keep -save-temps -clean|--clean-targets -res-usage|--resource-usage
""".split()

_NAMES = [each.partition("|") for each in (*_WITH_A_VALUE, *_SWITCHES)]
SHORT_NAMES = {long or f"-{short}": short for short, _, long in _NAMES}  # by the long name
WITH_A_VALUE = frozenset(each.partition("|")[0] for each in _WITH_A_VALUE)
