# Included into the pinned llama.cpp's project, to shorten its compilation. Its source is not
# touched, and the model, the batches and the samplers stay optimised.

# Compiles a target's sources, but for those named, in a few large units that share their templates.
function(unite target)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 40)
    foreach(source IN LISTS sources)
        cmake_path(GET source FILENAME name)
        cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${folder}")
        if(name IN_LIST ARGN)
            set(apart ON)
        else()
            set(apart OFF)
        endif()
        set_source_files_properties("${source}" TARGET_DIRECTORY ${target}
                                    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ${apart})
    endforeach()
endfunction()

function(shorten_build)
    # The named files declare names that clash with others', or have options of their own.
    unite(llama llama-kv-cache-dsv4.cpp deepseek4.cpp modern-bert.cpp)
    unite(llama-common json.cpp json-schema.cpp chat-tts-norm.cpp common.cpp sampling.cpp)

    # Options, downloads and chat templates need no speed.
    target_compile_options(cpp-httplib PRIVATE -O0)
    target_compile_options(llama-common PRIVATE -O0)
    set_source_files_properties(common/common.cpp common/sampling.cpp TARGET_DIRECTORY llama-common
                                PROPERTIES COMPILE_OPTIONS -O3)
endfunction()

cmake_language(DEFER CALL shorten_build)
